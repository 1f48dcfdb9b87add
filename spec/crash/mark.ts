/**
 * Starts every payload, so that a search of the disk finds any that lies there in clear. It is long enough not to turn
 * up by chance in random bytes.
 */
export const MARK = "<#mark#";
