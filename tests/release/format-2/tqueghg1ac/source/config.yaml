optim:
  lr: 0.5
