import yaml

with open("config.yaml") as file:
    config = yaml.safe_load(file)
print("loss:", config["optim"]["lr"])
