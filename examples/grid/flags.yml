default:
  epochs: 30

quick:
  epochs: 1
