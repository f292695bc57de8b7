from gpuwhy.cli.main import main

raise SystemExit(main())
