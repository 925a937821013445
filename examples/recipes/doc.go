// Package recipes holds the code of docs/recipes.md, so that it is compiled and
// tested. It is for copying, not for importing.
package recipes
