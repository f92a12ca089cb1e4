from kubedial.cli import main

main()
