"""The world: storage, models, mail, webhooks, timers, folders, tools and HTTP."""
