import trialrun as tr

units = 1
seed = 0
tr.log({"loss": 1 / units, "latency": units + 2 * seed})
