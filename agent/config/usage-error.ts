import { messageOf } from '../text/errors.js';

/** Bad usage or a bad configuration. The command line exits 2 for it. */
export class UsageError extends Error {}

/** Reads an option's value, and names the option if it is wrong. */
export function parseOption<Value>(
  flag: string,
  text: string | undefined,
  parse: (text: string) => Value,
): Value | undefined {
  try {
    return text === undefined ? undefined : parse(text);
  } catch (error) {
    throw new UsageError(`${flag}: ${messageOf(error)}`);
  }
}
