"""`opt --report`: one HTML page that shows each function after each pass."""
