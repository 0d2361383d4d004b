"""From the tables that people have to the matrix that families take."""
