"""What the terminal and HTML reports of `score` say and draw of incidents."""
