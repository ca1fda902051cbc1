from radixel.cli import main

main()
