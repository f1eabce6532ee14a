from dataviz.cli import main

main()
