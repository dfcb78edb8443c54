from t2igan.cli.app import main

main()
