from podbake.cli.main import main

main()
