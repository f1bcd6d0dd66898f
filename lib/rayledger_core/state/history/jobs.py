from rayledger_core.state.history.records import MESSAGE_KEPT as MESSAGE_KEPT
