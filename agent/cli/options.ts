import { UsageError } from '../config/usage-error.js';
import { messageOf } from '../policy/wording.js';

/** Reads an option's value, and names the option if it is wrong. */
export function parseOption<Value>(flag: string, text: string | undefined, parse: (text: string) => Value): Value | undefined {
  try {
    return text === undefined ? undefined : parse(text);
  } catch (error) {
    throw new UsageError(`${flag}: ${messageOf(error)}`);
  }
}
