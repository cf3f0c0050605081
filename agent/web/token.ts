/** Tasks of every user can reach loopback, so the page needs a secret that only the agent's user can read. */
import { createHash, randomBytes, timingSafeEqual } from 'node:crypto';

export const ADDRESS_FILE = 'ui-address';

export class Token {
  /** New with each start: whoever took the port while the daemon was down may have been sent the last one. */
  readonly text = randomBytes(24).toString('base64url');

  matches(given: string | undefined): boolean {
    const digest = (text: string): Buffer => createHash('sha256').update(text).digest();
    return given !== undefined && timingSafeEqual(digest(given), digest(this.text));
  }
}
