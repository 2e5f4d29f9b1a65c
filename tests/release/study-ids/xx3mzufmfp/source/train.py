lr = 1
print("loss:", lr + float(open("train.csv").read()))
