from tercet.cli.main import start

start()
