"""The checks of `rayledger doctor`. None of them changes anything."""
