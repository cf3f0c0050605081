/** A real HDFS inside a sandbox, and a real KDC for it. */
import { execFileSync } from 'node:child_process';
import os from 'node:os';
import { expect } from 'vitest';
import { freePort } from '../support/receiver.js';
import { type Sandbox, until } from '../support/sandbox.js';
import { hadoop3 } from './downloads.mjs';
import { JAVA_OPENS, loopbackAddresses, PATIENCE_MS, start, writeXml } from './programs.js';

const REALM = 'TASKLOGS.TEST';
const NODES = ['nn1', 'nn2'];

/** Two name nodes, the first of them active, under the name service `ns`. */
export async function startHdfs(box: Sandbox, settings: { core?: object; hdfs?: object } = {}) {
  const kinds = ['rpc', 'http', 'https'];
  const addresses = await loopbackAddresses(
    ...NODES.flatMap((node) => kinds.map((kind) => `dfs.namenode.${kind}-address.ns.${node}`)),
  );
  writeXml(box, 'core-site.xml', { 'fs.defaultFS': 'hdfs://ns', 'hadoop.tmp.dir': `${box.dir}/tmp`, ...settings.core });
  writeXml(box, 'hdfs-site.xml', {
    ...Object.fromEntries(
      Object.entries(addresses).map(([key, value]) => [key, value.replace('127.0.0.1', 'localhost')]),
    ),
    'hdfs.minidfs.basedir': `${box.dir}/dfs`,
    'dfs.nameservices': 'ns',
    'dfs.ha.namenodes.ns': NODES.join(),
    'dfs.client.failover.proxy.provider.ns':
      'org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider',
    'dfs.replication': 1,
    'dfs.ls.limit': 7,
    ...settings.hdfs,
  });
  const source = `${import.meta.dirname}/java/Hdfs.java`;
  const flags = [JAVA_OPENS, `-Djava.security.krb5.conf=${box.dir}/kdc/krb5.conf`];
  const server = start(box, 'java', [...flags, '-cp', `${box.dir}/conf:${hadoop3()}`, source], { LC_ALL: 'C.UTF-8' });
  const answer = async () => {
    const isOver = () => /^done -?\d+\n/m.exec(server.stdout) ?? server.child.exitCode !== null;
    await until(isOver, 3 * PATIENCE_MS);
    const [, output, status] = /^([^]*)done (-?\d+)\n/.exec(server.stdout) ?? expect.unreachable('HDFS has ended');
    server.stdout = '';
    return { output, status: Number(status) };
  };
  const ask = (...words: (string | number)[]) => {
    server.child.stdin.write(`${words.join('\t')}\n`);
    return answer();
  };
  /** An order of Hdfs.java's, or the arguments of `hadoop fs`. Returns what it printed. */
  const order = async (...words: (string | number)[]) => {
    const { output, status } = await ask(...words);
    expect(status, words.join(' ')).toBe(0);
    return output;
  };
  await answer();
  return { ask, order, addresses, pid: server.pid };
}

/** Starts a KDC, and returns the settings of an HDFS that takes only Kerberos over TLS. `archivist` has a keytab. */
export async function secureSettings(box: Sandbox) {
  const port = await freePort();
  const directory = box.write('../kdc', {
    'krb5.conf': `[libdefaults]
      default_realm = ${REALM}
      dns_lookup_kdc = false
      dns_canonicalize_hostname = false
      qualify_shortname = ""
      udp_preference_limit = 1
      default_ccache_name = FILE:${box.dir}/kdc/no-tickets
      [realms]
      ${REALM} = {
        kdc = 127.0.0.1:${port}
        kdc_listen = 127.0.0.1:${port}
        kdc_tcp_listen = 127.0.0.1:${port}
        database_name = ${box.dir}/kdc/principals
        key_stash_file = ${box.dir}/kdc/stash
      }\n`.replace(/^ +/gm, ''),
  });
  const env = {
    KRB5_CONFIG: `${directory}/krb5.conf`,
    KRB5_KDC_PROFILE: `${directory}/krb5.conf`,
    PATH: `${process.env.PATH}:/usr/sbin`,
  };
  const run = (program: string, ...args: string[]) =>
    execFileSync(program, args, { cwd: directory, env, stdio: 'pipe' });
  const superuser = `${os.userInfo().username}/localhost@${REALM}`;
  const web = `HTTP/localhost@${REALM}`;
  run('kdb5_util', 'create', '-s', '-P', 'only-for-this-test');
  for (const [principal, keytab] of Object.entries({ [superuser]: 'hdfs', [web]: 'hdfs', archivist: 'archivist' })) {
    run('kadmin.local', 'addprinc', '-randkey', principal);
    run('kadmin.local', 'ktadd', '-k', `${keytab}.keytab`, principal);
  }
  start(box, 'krb5kdc', ['-n'], env);
  const kinit = () => run('kinit', '-kt', 'archivist.keytab', '-c', `${directory}/tickets`, 'archivist');
  await until(() =>
    Promise.resolve()
      .then(kinit)
      .catch(() => false),
  );

  const store = ['-keystore', 'server.p12', '-storepass', 'only-for-this-test', '-alias', 'server'];
  run(
    'keytool',
    '-genkeypair',
    ...store,
    '-keyalg',
    'RSA',
    '-dname',
    'CN=localhost',
    '-ext',
    'san=dns:localhost,ip:127.0.0.1',
  );
  run('keytool', '-exportcert', ...store, '-rfc', '-file', 'ca.pem');
  writeXml(box, 'ssl-server.xml', {
    'ssl.server.keystore.location': `${directory}/server.p12`,
    'ssl.server.keystore.password': 'only-for-this-test',
    'ssl.server.keystore.keypassword': 'only-for-this-test',
  });
  const keytab = `${directory}/hdfs.keytab`;
  const core = {
    'hadoop.security.authentication': 'kerberos',
    'hadoop.http.authentication.type': 'kerberos',
    'hadoop.http.authentication.kerberos.principal': web,
    'hadoop.http.authentication.kerberos.keytab': keytab,
  };
  const hdfs = {
    'dfs.http.policy': 'HTTPS_ONLY',
    'dfs.block.access.token.enable': true,
    'dfs.data.transfer.protection': 'authentication',
    'dfs.datanode.https.address': '127.0.0.1:0',
    'dfs.namenode.kerberos.principal': superuser,
    'dfs.namenode.keytab.file': keytab,
    'dfs.datanode.kerberos.principal': superuser,
    'dfs.datanode.keytab.file': keytab,
    'dfs.web.authentication.kerberos.principal': web,
    'dfs.web.authentication.kerberos.keytab': keytab,
  };
  return { core, hdfs, directory, env: { KRB5_CONFIG: env.KRB5_CONFIG } };
}
