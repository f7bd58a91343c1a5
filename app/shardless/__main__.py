from shardless.cli import main

main()
