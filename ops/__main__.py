from wakelog.ops.cli.main import main

main()
