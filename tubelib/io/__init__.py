"""The user's own files: tables and curves in, spreadsheets out."""
