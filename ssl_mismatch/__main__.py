from ssl_mismatch.cli import main

if __name__ == "__main__":
    main()
