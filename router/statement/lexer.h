/* Splitting SQL text as PostgreSQL does, whatever the application's locale. */
#pragma once

#include <stdbool.h>

/*
 * A word, a quoted name, a string with its quotes, a parameter such as $1, or one other character.
 * At the end of the text it is empty, and *start is '\0'.
 */
struct lexeme {
    const char *start, *end;
};

/* The first lexeme at or after `at`. It skips white space and comments. */
struct lexeme lexer_next(const char *at);
/* The lexeme that tells what a statement does: its first, after any "(" and ";". */
struct lexeme lexer_first_word(const char *sql);

/* Whether it is one of `words`, which are in lower case with a space between them, or NULL. */
bool lexer_is_among(struct lexeme lexeme, const char *words);
/* Whether an unquoted word may have this byte: a letter, a digit, "_", or any beyond ASCII. */
bool lexer_is_letter(char byte);
