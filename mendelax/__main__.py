from mendelax.cli import main

raise SystemExit(main())
