/*
 * Debian's libpci needs a newer glibc than 2.28 for one call, with which lspci can look up device
 * names in the DNS. vmdiag never asks for that, so in the tarball this stands in for it.
 */
int res_query(const char *name, int class, int type, unsigned char *answer, int size_bytes);

int res_query(const char *name, int class, int type, unsigned char *answer, int size_bytes)
{
	(void)name;
	(void)class;
	(void)type;
	(void)answer;
	(void)size_bytes;
	return -1;
}
