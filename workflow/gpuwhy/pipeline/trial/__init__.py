"""`gpuwhy try`: grow a study of an unchanged program, round by round, and run it."""
