from ndserve.cli.main import main

main()
