from fedlantern.cli import main

main()
