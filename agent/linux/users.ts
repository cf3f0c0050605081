import koffi from 'koffi';
import { bind } from './sys.js';

export interface Account {
  name: string;
  uid: number;
  gid: number;
  home: string;
}

const byUid = bind('int getpwuid_r(uint32_t, void *, void *, size_t, void *)');
const byName = bind('int getpwnam_r(const char *, void *, void *, size_t, void *)');
const passwd = koffi.struct({
  name: 'str',
  password: 'str',
  uid: 'uint32_t',
  gid: 'uint32_t',
  gecos: 'str',
  home: 'str',
});
const names = new Map<number, string>();

/** Through the C library, so that LDAP and SSSD accounts have names too. One without a name is its number. */
export function userName(uid: number): string {
  const name = names.get(uid) ?? findAccount(uid)?.name ?? String(uid);
  names.set(uid, name);
  return name;
}

export function findAccount(user: string | number): Account | undefined {
  const [entry, strings, found] = [Buffer.alloc(64), Buffer.alloc(16_384), Buffer.alloc(8)];
  (typeof user === 'number' ? byUid : byName)(user, entry, strings, strings.length, found);
  return found.readBigUInt64LE() === 0n ? undefined : (koffi.decode(entry, passwd) as Account);
}
