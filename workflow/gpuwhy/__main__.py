from gpuwhy.cli.main import program

raise SystemExit(program())
