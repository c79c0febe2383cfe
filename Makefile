PYTHON ?= python3
TASKS := demo test lint install benchmark-setup

.PHONY: $(TASKS)

$(TASKS):
	$(PYTHON) tasks.py $@
