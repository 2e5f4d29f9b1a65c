"""What each page says. A page is the same whether it is served or saved."""
