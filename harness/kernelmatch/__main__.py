from kernelmatch.cli.main import main

main()
