"""The operator's sizing passes: `recommend`, namespace by namespace, again and again."""
