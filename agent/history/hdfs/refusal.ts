/** What a server's error means for the caller. */
import { fieldsOf, parseFields } from '../job.js';
import type { Answer } from './transport.js';

export const MISSING = 'FileNotFoundException';
const MAX_MESSAGE_CHARACTERS = 300;
const PASSING = new Set([
  'StandbyException',
  'ObserverRetryOnActiveException',
  'RetriableException',
  'SafeModeException',
]);
/** A data node or a token's check passes the name node's own exception on as text. */
const PASSING_IN_TEXT = /StandbyException|is not supported in state (standby|observer)|Name node is in safe mode/;

const CODES: Record<string, string> = { [MISSING]: 'ENOENT', AccessControlException: 'EACCES' };

export class Refusal extends Error {
  /** As a local disk would have it. */
  readonly code: string | undefined;

  constructor(
    message: string,
    readonly status: number,
    /** The Java class's simple name. Empty if the answer is not from WebHDFS. */
    readonly exception: string,
  ) {
    super(message);
    this.code = CODES[exception];
  }

  /** Another name node, or this one a little later, may do what was asked. */
  get mayPass(): boolean {
    if (this.exception === '') {
      return this.status >= 500;
    }
    return PASSING.has(this.exception) || PASSING_IN_TEXT.test(this.message);
  }

  /** Every other request would be refused too. */
  get isGeneral(): boolean {
    return this.exception === '' || this.status === 401 || this.exception.endsWith('QuotaExceededException');
  }
}

export function refusalOf({ status, body }: Answer): Refusal {
  const remote = fieldsOf(parseFields(body.toString())?.RemoteException);
  if (typeof remote?.exception === 'string') {
    const [message = ''] = String(remote.message).split('\n');
    return new Refusal(`${remote.exception}: ${message.slice(0, MAX_MESSAGE_CHARACTERS)}`, status, remote.exception);
  }
  const text = body
    .toString('utf8', 0, 4096)
    .replace(/<[^<>]*>/g, ' ')
    .replace(/\s+/g, ' ')
    .trim();
  return new Refusal(`HTTP ${status} ${text.slice(0, MAX_MESSAGE_CHARACTERS)}`.trim(), status, '');
}

export function isRefusal(error: unknown, ...exceptions: string[]): error is Refusal {
  return error instanceof Refusal && exceptions.includes(error.exception);
}
