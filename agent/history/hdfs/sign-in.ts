/** Tells name nodes who we are: by name, or by Kerberos once one has asked for that. */
import { userName } from '../../linux/users.js';
import type { HdfsSettings } from '../../model/history-settings.js';
import { messageOf } from '../../text/errors.js';
import { StorageFailure } from '../storage/folder.js';
import { type Answer, type Request, transport } from './transport.js';

export class SignIn {
  usesKerberos = false;
  /** By origin. A cookie saves a Kerberos exchange for each request. */
  private readonly cookies = new Map<string, string>();

  constructor(private readonly settings: HdfsSettings) {}

  /** For name nodes only: a data node gets neither a cookie nor a ticket. */
  async send(request: Request): Promise<Answer> {
    if (request.url.searchParams.has('delegation')) {
      return transport.send(request);
    }
    const answer = await transport.send(this.withoutTicket(request));
    const wantsKerberos = answer.status === 401 && /negotiate/i.test(answer.headers['www-authenticate'] ?? '');
    if (!wantsKerberos) {
      return answer;
    }
    this.usesKerberos = true;
    const authorization = `Negotiate ${await this.ticketFor(request.url.hostname)}`;
    const accepted = await transport.send({ ...request, headers: { ...request.headers, authorization } });
    const cookies = (accepted.headers['set-cookie'] ?? []).map((cookie) => cookie.split(';')[0]);
    this.cookies.set(request.url.origin, cookies.join('; '));
    return accepted;
  }

  private withoutTicket(request: Request): Request {
    if (this.usesKerberos) {
      const cookie = this.cookies.get(request.url.origin);
      return cookie ? { ...request, headers: { ...request.headers, cookie } } : request;
    }
    const url = new URL(request.url);
    url.searchParams.set(
      'user.name',
      this.settings.user ?? process.env.HADOOP_USER_NAME ?? userName(process.geteuid?.() ?? 0),
    );
    return { ...request, url };
  }

  private async ticketFor(host: string): Promise<string> {
    const { negotiationToken } = await import('../../linux/gssapi.js');
    try {
      return await negotiationToken(host, this.settings);
    } catch (error) {
      const { keytab, principal = 'a principal' } = this.settings;
      const advice =
        keytab === undefined
          ? 'run kinit, or set history.hdfs.keytab'
          : `check that ${keytab} holds ${principal}, and that the KDC answers`;
      throw new StorageFailure(`${host} asks for Kerberos: ${messageOf(error)}; ${advice}`, { cause: error });
    }
  }
}
