import os
import sys

if __name__ == "__main__":
    if sys.path[0] == os.getcwd():  # by `-m`; the project's modules must not replace ours
        del sys.path[0]
    from trialrun._cli.main import main

    main()
