"""Which of the user's files decide a program's result, and a frozen copy of them to run in."""
