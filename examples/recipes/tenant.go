package recipes

import (
	"net/url"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/lease"
)

func tenantClient(rdb redis.UniversalClient, tenant string) (*lease.Client, error) {
	// Unescaped, key "b:c" of tenant "a" would be key "c" of tenant "a:b".
	return lease.New(rdb, lease.WithPrefix("lease:"+url.QueryEscape(tenant)+":"))
}
