/** Signed, encrypted logs on servers that nobody has to trust. Start at {@link vinelog.Client}. */
module vinelog {
  exports vinelog;
}
