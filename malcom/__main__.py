import sys

from malcom.cli import main

sys.exit(main())
