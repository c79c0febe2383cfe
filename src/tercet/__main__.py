from tercet.cli.main import main

main()
