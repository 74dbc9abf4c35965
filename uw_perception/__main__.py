import sys

from uw_perception.cli.main import main

sys.exit(main())
