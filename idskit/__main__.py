from idskit.cli.app import main

main()
