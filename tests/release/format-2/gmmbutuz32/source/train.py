units = 1
print("size:", units)
for epoch in (1, 2, 4):
    print("loss:", 1 / units + 1 / epoch)
