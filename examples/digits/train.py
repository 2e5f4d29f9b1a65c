"""A small neural network on scikit-learn's handwritten digits."""

import pickle

from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import trialrun as tr

flags = tr.flags(epochs=20, seed=0)
model = MLPClassifier(
    hidden_layer_sizes=tr.hp.Int("units", 16, 256, sampling="log", default=32),
    activation=tr.hp.Choice("activation", ["relu", "tanh"], default="relu"),
    learning_rate_init=tr.hp.Float("lr", 1e-5, 1e-1, sampling="log", default=1e-3),
    alpha=tr.hp.Float("decay", 1e-6, 1.0, sampling="log", default=1e-4),
    batch_size=64,
    random_state=flags.seed,
)

images, labels = load_digits(return_X_y=True)
x, x_val, y, y_val = train_test_split(images / 16, labels, test_size=0.3, random_state=0)
for epoch in range(1, flags.epochs + 1):
    model.partial_fit(x, y, classes=range(10))
    val_loss = log_loss(y_val, model.predict_proba(x_val))
    val_accuracy = model.score(x_val, y_val)
    tr.log({"loss": model.loss_, "val_loss": val_loss, "val_accuracy": val_accuracy}, step=epoch)

print(f"{val_accuracy:.1%} of the held-out digits are right")
with open("model.pickle", "wb") as file:
    pickle.dump(model, file)
