"""The numbers behind the dashboard's lessons. Examples are chosen by computation, so any pair will do."""
