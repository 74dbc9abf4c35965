"""The checks of `doctor --full`, which try every back end and the trainer on this very computer."""
