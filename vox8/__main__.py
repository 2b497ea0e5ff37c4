import sys

from vox8.cli import main

sys.exit(main())
