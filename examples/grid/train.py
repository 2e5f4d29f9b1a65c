"""A plain Keras script. Its flags come from flags.yml, and it logs nothing itself."""

import keras
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import trialrun as tr

flags = tr.flags(dropout1=0.4, dropout2=0.3, epochs=20)

images, labels = load_digits(return_X_y=True)
x, x_test, y, y_test = train_test_split(images / 16, labels, random_state=0)

keras.utils.set_random_seed(0)
model = keras.Sequential(
    [
        keras.Input((64,)),
        keras.layers.Dense(256, activation="relu"),
        keras.layers.Dropout(flags.dropout1),
        keras.layers.Dense(128, activation="relu"),
        keras.layers.Dropout(flags.dropout2),
        keras.layers.Dense(10, activation="softmax"),
    ]
)
model.compile("rmsprop", "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(x, y, batch_size=128, epochs=flags.epochs, validation_split=0.2, verbose=2)
model.evaluate(x_test, y_test, verbose=2)
