import sys

from npu_observe.cli.main import main

sys.exit(main())
